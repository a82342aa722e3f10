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
      # A skip fails the job too, with status 77: this runner should lack nothing.
      - run: python3 -m tests.cuda.gpu_check
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: gpu-results
          path: gpu-results/
