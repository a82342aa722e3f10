"""Everything that needs a GPU, in stages. Run `python3 -m tests.cuda.gpu_check` in a checkout.

`__main__`, `stages`, `runner` and `wheels` need only the standard library. The work itself is done
by `child`, in processes that can crash or be killed without taking the report with them.
"""
