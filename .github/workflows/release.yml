name: Release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}

jobs:
  version:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - name: The tag is the package's version
        run: grep -qxF "__version__ = \"${GITHUB_REF_NAME#v}\"" app/trainshed/__init__.py

  wheels:
    needs: version
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: scripts/build-wheels dist
      - name: Attach them to the tag's release
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md."
          gh release upload "$GITHUB_REF_NAME" dist/*.whl
        env:
          GH_TOKEN: ${{ github.token }}

  image:
    needs: version
    runs-on: ubuntu-24.04
    permissions: {contents: read, packages: write}
    strategy:
      matrix:
        include:
          - {kind: cpu, platform: "linux/amd64,linux/arm64"}
          - {kind: gpu, platform: linux/amd64}
    steps:
      - uses: actions/checkout@v6
      - name: Make room for CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: docker/setup-buildx-action@v4
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build, and push with a software bill of materials
        run: |
          export IMAGE_NAME="ghcr.io/${GITHUB_REPOSITORY,,}"
          scripts/build-images --publish --platform ${{ matrix.platform }} ${{ matrix.kind }}
