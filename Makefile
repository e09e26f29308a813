# Each target sets up what it needs: a wheel of the checkout, and a venv with that wheel in it.
#
#   make bench       the benchmark                  make sanitize   the kernels under ASan and UBSan
#   make test        the tests                      make sweep      all of torch's op tests on dpcpp
#   make lint        ruff, mypy and clang-format    make test-newest, make test-ipex   on torch 2.14.1, 2.8
#
# ARGS goes to the command, EXTRAS adds extras of the package, and TORCH picks another torch:
#   make bench EXTRAS=peers ARGS=--peers
#   make bench TORCH=2.14.1 EXTRAS=models ARGS=--models
# `make sanitize ISA=avx2` checks one instruction set instead of all.

PYTHON ?= python3
VENV := .venv$(if $(TORCH),-$(TORCH))
BIN := $(VENV)/bin
PIP := -m pip --quiet --disable-pip-version-check
SOURCES := pyproject.toml $(shell find dnnl_ops benchmarks/targets device fallback -type f -not -name '*.pyc') CMakeLists.txt
extras = $(addprefix $(VENV)/extra.,$(1) $(EXTRAS))

# Without its bytecode, torch takes seconds longer to import in each process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-newest test-ipex lint sanitize sanitized-kernels sweep wheel
.SECONDARY:

bench: $(call extras,bench) $(VENV)/installed
	$(BIN)/dnnl-ops bench $(ARGS)

test: $(call extras,test) $(VENV)/installed
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q $(ARGS)

test-newest:
	$(MAKE) test TORCH=2.14.1 EXTRAS=models

test-ipex:
	$(MAKE) test TORCH=2.8.0 EXTRAS=ipex

sweep: $(call extras,test) $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/python tests/dpcpp/sweep.py $(ARGS)

lint: $(call extras,test lint) $(VENV)/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $$(find device fallback -name '*.cpp' -o -name '*.h' -o -name '*.hpp')
	$(BIN)/mypy

# ASan has to be loaded first, and needs libstdc++ by then to follow exceptions. Python leaks on purpose at exit.
sanitize: sanitized-kernels $(call extras,test) $(VENV)/installed
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 OMP_WAIT_POLICY=passive \
	$(BIN)/pytest -q --capture=sys tests/engines/test_simd.py --kernels build/sanitized/device/kernels -k "$(ISA)" $(ARGS)

# The last two lines of flags halve the build. A null or misaligned vector faults without any sanitizer.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all \
  -fno-sanitize=null,vptr,alignment -fno-sanitize-address-use-after-scope \
  --param=asan-instrumentation-with-call-threshold=0

sanitized-kernels: build/tools/ready
	build/tools/bin/cmake -S . -B build/sanitized -G Ninja -DCMAKE_MAKE_PROGRAM="$(CURDIR)/build/tools/bin/ninja" \
	  --log-level=WARNING -DCMAKE_CXX_FLAGS="$(SANITIZERS)"
	build/tools/bin/cmake --build build/sanitized $(if $(ISA),--target kernels_$(ISA))

wheel: build/wheel

# The build has a venv of its own, without torch. It stays, so that only changed kernels are compiled again.
build/tools/ready:
	$(PYTHON) -m venv build/tools
	build/tools/bin/python $(PIP) install scikit-build-core cmake ninja
	touch $@

build/wheel: build/tools/ready $(SOURCES)
	rm -f dist/*.whl
	PATH="$(CURDIR)/build/tools/bin:$$PATH" python $(PIP) wheel . --no-deps --no-build-isolation -w dist -C build-dir=build/cmake
	touch $@

$(VENV)/constraints.txt: constraints.txt
	$(PYTHON) -m venv $(VENV)
	sed '$(if $(TORCH),s/^torch==.*/torch==$(TORCH)/)' $< > $@

$(VENV)/extra.%: $(VENV)/constraints.txt pyproject.toml | build/wheel
	flock $(VENV) $(BIN)/python $(PIP) install --no-compile -c $< "$$(echo dist/*.whl)[$*]"
	touch $@

$(VENV)/installed: $(VENV)/constraints.txt build/wheel
	flock $(VENV) $(BIN)/python $(PIP) install --force-reinstall --no-deps dist/*.whl
	touch $@
