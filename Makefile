# Each target first installs what it lacks: Debian packages, and a virtual environment in .venv.
#
#   make demo     compile five operators, check them and time them beside NumPy
#   make test     run the C++ and Python tests
#   make test-gpu run only those of the GPU targets, on PoCL and a stand-in for CUDA
#   make lint     run the formatters' checks and the linters
#   make format   apply the formatters
#   make bench    install PyTorch and JAX, and run the benchmarks
#   make sanitize run the C++ tests and the fuzzers under ASan, UBSan and TSan
#   make fuzz     fuzz every target with new seeds, for FUZZ_MINUTES of processor time
#   make wheel    put a wheel that holds its libraries, and an sdist, in dist/
#   make gpu-bundle  pack the tests and the GPU benchmark for an offline machine; see docs/gpu.md
#   make build    only build; .venv/bin/python then imports opsmith and akg from this checkout
#   make clean    remove what was built, but not .venv

PYTHON ?= python3
JOBS ?= $(shell nproc)
FUZZ_MINUTES ?= 60
GPU_PYTHON ?= python3.12
GPU_EXTRAS ?= cuda,cuda12
CLANG_FORMAT ?= clang-format-19
CLANG_TIDY ?= clang-tidy-22

# pip compiles nothing, so without this each process of the tests would parse PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
BUILD_PACKAGES := ccache clang-19 cmake g++ libdlpack-dev libfmt-dev libgmock-dev libgtest-dev \
                  libisl-dev libzstd-dev llvm-19-dev ninja-build nlohmann-json3-dev opencl-c-headers \
                  python3-dev python3-venv zlib1g-dev
TEST_PACKAGES := gcc-aarch64-linux-gnu libc6-dev-arm64-cross ocl-icd-libopencl1 pocl-opencl-icd qemu-user
CXX_FILES = $(shell find benchmarks examples include python src tests -name '*.cpp' -o -name '*.h')

# pip brings the dependencies and links the checkout. CMake then builds in build/, incrementally.
LINK_CHECKOUT := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile \
                 --config-settings wheel.cmake=false --config-settings editable.mode=inplace --editable

.PHONY: demo test test-tools test-gpu test-install wheel gpu-bundle
.PHONY: lint format bench sanitize fuzz build-address build-thread build clean packages
.NOTPARALLEL:

demo: build
	$(BIN)/python examples/five_operators.py

PYTEST := $(BIN)/python -m pytest --quiet --numprocesses $(JOBS) --dist worksteal

# PyTorch takes minutes to fetch, so it comes while the library is compiled.
build/.with-tests: build/.configured pyproject.toml
	$(MAKE) --no-print-directory .venv/.dev & fetching=$$!; \
	    cmake --build build --parallel $(JOBS) --target _core; built=$$?; wait $$fetching && exit $$built
	cmake -S . -B build -DOPSMITH_TESTS=ON
	@touch $@

test-tools: build/.with-tests
	scripts/install-packages $(TEST_PACKAGES)
	cmake --build build --parallel $(JOBS)

test: test-tools test-install test-gpu
	OPSMITH_CACHE_DIR=build/cache POCL_CACHE_DIR=$(CURDIR)/build/pocl build/opsmith_tests --gtest_brief=1
	$(PYTEST)

# Each kernel takes a GPU's compiler a good part of a second, hence the small shares.
SHARED_WITH_GPUS := $(addprefix tests/python/,test_ops.py akg/test_akg_operators.py \
    composite/test_composite_ops.py gradients/test_transposed_reads.py tracing/test_functions.py)
GPU_PYTEST := $(PYTEST) --block-threads=8,64,256 tests/gpu $(SHARED_WITH_GPUS) \
    -k 'not (interpreted or at_every_size or avx2)'

test-gpu: test-tools
	$(GPU_PYTEST) --target=opencl --share=0.03
	$(GPU_PYTEST) --target=cuda --stand-in --share=0.03 tests/python/tracing/test_fuzz.py

wheel: packages
	scripts/build-wheel $(PYTHON) dist

gpu-bundle: packages
	scripts/gpu-bundle $(GPU_PYTHON) $(GPU_EXTRAS)

# Installs the C++ library inside build/, and builds and runs the example against that copy.
test-install: build/.configured
	cmake --build build --parallel $(JOBS) --target opsmith_library
	cmake --install build --prefix build/installed
	CMAKE_GENERATOR=Ninja cmake -S examples/cpp -B build/example -DCMAKE_PREFIX_PATH="$(CURDIR)/build/installed"
	cmake --build build/example
	OPSMITH_CACHE_DIR=build/example/cache build/example/kernels examples/cpp/mul_add.info

lint: build/.with-tests
	scripts/install-packages clang-format-19 clang-tidy-22
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@echo $(CLANG_FORMAT)
	@$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	@echo $(CLANG_TIDY)
	@echo $(filter %.cpp,$(CXX_FILES)) | xargs -n 1 -P $(JOBS) $(CLANG_TIDY) -p build --quiet

format: .venv/.dev
	scripts/install-packages clang-format-19
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	@$(CLANG_FORMAT) -i $(CXX_FILES)

bench: build .venv/.peers
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.loops
	$(BIN)/python -m benchmarks.gradients
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.symbolic
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.warm_start
	$(BIN)/python -m benchmarks.exported
	$(BIN)/python -m benchmarks.models

build-address build-thread: build-%: .venv/.dev
	scripts/install-packages libclang-rt-19-dev $(TEST_PACKAGES)
	cmake -G Ninja -S . -B $@ -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_COMPILER=clang++-19 \
	    -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -DOPSMITH_SANITIZE=$* -DOPSMITH_TESTS=ON \
	    -DOPSMITH_LIBRARY=OFF -DOPSMITH_PYTHON=$(if $(filter address,$*),ON,OFF)
	cmake --build $@ --parallel $(JOBS)

# The graphs that the tests load are the first seeds of the composite fuzzer.
build-address/corpus: | build .venv/.dev
	$(PYTEST) -p tests.fuzz.corpus --corpus=$@ tests/python/composite

# These reach the parts of the compiler that only Python drives: scripts, gradients and calls.
SANITIZED_IN_PYTHON := $(addprefix tests/python/,tracing/test_fuzz.py scripts calls/test_kernel.py \
    calls/test_overlap.py gradients/test_transposed_reads.py shipping/test_saving.py)

# TSan cannot follow PoCL's threads, or the changes of stack in the stand-in for CUDA.
sanitize: build-address build-thread build-address/corpus
	scripts/sanitize build-address/opsmith_tests --gtest_brief=1
	scripts/sanitize build-address/tests/fuzz/composite_fuzzer -seed=1 -runs=10000 -verbosity=0 build-address/corpus
	scripts/sanitize --python $(PYTEST) $(SANITIZED_IN_PYTHON) -k 'not opencl'
	scripts/sanitize build-thread/opsmith_tests --gtest_brief=1 --gtest_filter=-Fuzz.OpenCl:Fuzz.Cuda

fuzz: test-tools build-address build-address/corpus
	$(BIN)/python -m tests.fuzz.campaign --minutes $(FUZZ_MINUTES) --jobs $(JOBS)

build: build/.configured
	cmake --build build --parallel $(JOBS) --target _core

clean:
	rm -rf build build-* python/opsmith/_core*.so

packages:
	@scripts/install-packages $(BUILD_PACKAGES)

$(BIN)/pip: | packages
	$(PYTHON) -m venv .venv

.venv/.build .venv/.dev .venv/.peers: .venv/.%: pyproject.toml | $(BIN)/pip
	$(LINK_CHECKOUT) '.[$*]'
	@touch $@

build/.configured: .venv/.build
	CMAKE_GENERATOR=Ninja cmake -S . -B build -DCMAKE_BUILD_TYPE=Release \
	    -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	@touch $@
