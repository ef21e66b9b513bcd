name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with: {python-version: "3.11", cache: pip, cache-dependency-path: requirements/*.txt}
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - name: Start a cluster whose node sees the tests' temporary folders
        run: |
          mkdir -m 777 "$RUNNER_TEMP/tests"
          kind create cluster --wait 120s --config - <<YAML
          kind: Cluster
          apiVersion: kind.x-k8s.io/v1alpha4
          nodes:
            - role: control-plane
              extraMounts: [{hostPath: $RUNNER_TEMP/tests, containerPath: $RUNNER_TEMP/tests}]
          YAML
      - run: .ci/run
        env:
          LOAD_IMAGE: kind load docker-image
          TMPDIR: ${{ runner.temp }}/tests

  arm:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with: {python-version: "3.11", cache: pip, cache-dependency-path: requirements/*.txt}
      - run: scripts/run doctor
      - name: Every job gives the bytes that were committed on x86-64
        run: .venv/bin/python scripts/fingerprints.py --check
      - name: So does the image
        run: scripts/test --containers tests/containers/test_image.py
