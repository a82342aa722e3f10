"""Operators that rearrange their operands in the array API, around the kernels of other plans.

Each module has ``prepare(plan, select, place)``, where ``select`` gives the kernel of any plan.
"""
