#!/bin/sh
# install.sh amd64|arm64 LOCK: installs it into /opt/venv, without what training never reads.
# Both images use this. It runs nothing that it installs, which may be for the other architecture.
set -eu

# Docker takes a base image that has only one architecture for any other, with at most a warning.
case $1 in
  amd64) loader=lib64/ld-linux-x86-64.so.2 ;;
  arm64) loader=lib/ld-linux-aarch64.so.1 ;;
  *) echo "There is no image for $1. Build for amd64 or arm64." >&2 && exit 1 ;;
esac
if ! stat "/base/$loader" >/dev/null 2>&1; then
  echo "BASE_IMAGE has no glibc for $1. Name another, or change --platform." >&2 && exit 1
fi

python -m venv --without-pip /opt/venv
cd /opt/venv/lib/python3.*/site-packages
python /build/locked_pip.py packages "$1" "$2" --python /opt/venv/bin/python \
  install --no-cache-dir --no-compile --find-links /wheels --target "$PWD"
mv bin/* /opt/venv/bin/
rm -rf bin share

# Headers, a C++ parser for building TensorFlow, Arrow Flight and test suites.
rm -rf tensorflow/include tensorflow/xla_aot_runtime_src clang libclang-* nvidia/*/include \
  pyarrow/include pyarrow/src pyarrow/*flight*
find numba numpy pyarrow scipy sklearn h5py -type d -name tests -prune -exec rm -rf {} +
echo /opt/trainshed >trainshed.pth

# The root may be read-only, so compile now; by hash, so that file times do not matter.
PYTHONHASHSEED=0 python -m compileall -qq --invalidation-mode unchecked-hash . || true

# TensorFlow looks for CUDA's libraries and ptxas on the usual paths, not in their wheels.
if [ -d nvidia ]; then
  mkdir /opt/venv/cuda
  ln -s "$PWD"/nvidia/*/lib/*.so* /opt/venv/cuda/
  ln -s "$PWD"/nvidia/cuda_nvcc/bin/ptxas /opt/venv/bin/
fi

printf '#!/opt/venv/bin/python\nfrom trainshed.cli.main import main\nmain()\n' >/opt/venv/bin/trainshed
chmod 755 /opt/venv/bin/trainshed
