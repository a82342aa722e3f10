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
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: make gpu-check
