# Started by hand, on a self-hosted runner that has what docs/cuda.md lists.
name: GPU

on:
  workflow_dispatch:
    inputs:
      runner:
        description: The label of a runner with an NVIDIA GPU
        default: gpu

permissions:
  contents: read

jobs:
  gpu:
    runs-on: [self-hosted, "${{ inputs.runner }}"]
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: python3 -m tests.cuda.gpu_check.wheels
      - run: python3 -m tests.cuda.gpu_check smoke
      # Status 77 is a skip, such as that of the tests for a second GPU.
      - if: ${{ !cancelled() }}
        run: python3 -m tests.cuda.gpu_check tests sanitizers benchmark || test $? -eq 77
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-results
          path: gpu-results/
