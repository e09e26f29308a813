# Each target sets up what it needs: a wheel of the checkout, and a venv with that wheel in it.
#
#   make bench   the benchmark                make sanitize   the kernels under ASan and UBSan
#   make test    the tests                    make sweep      all of torch's op tests on dpcpp
#   make lint    style, types and layers      make test-newest, make test-ipex   on torch 2.14.1, on 2.8
#   make wheel   a manylinux wheel in dist/   make test-aarch64   the kernels' tests on Arm, under qemu
#   make sdist   the sources in dist/         make zoo        optimize on 65 models, and on random convolutions
#   make pretrained   optimize on 12 pretrained transformers, through their libraries
#
# ARGS goes to the command, EXTRAS adds extras of the package, and TORCH picks another torch:
#   make bench EXTRAS=peers ARGS=--peers
#   make bench TORCH=2.14.1 EXTRAS=models ARGS=--models
# The venv gets only the baseline kernels and this machine's best. WHEEL=manylinux gives it the released wheel.
# `make sanitize ISA=avx2` checks one instruction set instead of all.

PYTHON ?= python3
WHEEL := native
VENV := .venv$(if $(TORCH),-$(TORCH))
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed.$(WHEEL)
TOOLS := PATH="$(CURDIR)/build/tools/bin:$$PATH"
PIP := -m pip --quiet --disable-pip-version-check
SOURCES := pyproject.toml CMakeLists.txt \
  $(shell find cmake dnnl_ops kernels device fallback -type f -not -path "*__pycache__*")
KERNEL_TESTS := $(filter-out tests/engines/test_auto% %onednn.py,$(wildcard tests/engines/test_*.py tests/kernels/test_*.py))
SANITIZED := build/sanitized$(addprefix -,$(ISA))
extras = $(addprefix $(VENV)/extra.,$(1) $(EXTRAS))

# Without its bytecode, torch takes seconds longer to import in each process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-newest test-ipex test-aarch64 lint sanitize sanitized-kernels sweep wheel sdist zoo pretrained
.SECONDARY:

bench: $(call extras,bench) $(INSTALLED)
	$(BIN)/dnnl-ops bench $(ARGS)
	$(if $(ARGS),,$(BIN)/dnnl-ops bench --models --filter plain $(addprefix --contestant ,patched optimize optimize-int8))

# The wheel's tests use the build's tools.
test: $(call extras,test) $(INSTALLED)
	PATH="$$PATH:$(CURDIR)/build/tools/bin" OMP_WAIT_POLICY=passive \
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -q $(ARGS)

test-newest:
	$(MAKE) test TORCH=2.14.1 EXTRAS=models

test-ipex:
	$(MAKE) test TORCH=2.8.0 EXTRAS=ipex

zoo: $(call extras,zoo) $(INSTALLED)
	$(BIN)/python benchmarks/model_zoo.py $(ARGS)
	$(BIN)/python benchmarks/geometry_fuzz.py

pretrained: $(call extras,examples) $(INSTALLED)
	$(BIN)/python benchmarks/pretrained.py $(ARGS)

sweep: $(call extras,test) $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python tests/dpcpp/sweep.py $(ARGS)

lint: $(call extras,test lint)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $$(find cmake kernels device fallback -name '*.cpp' -o -name '*.h' -o -name '*.hpp')
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# ASan has to be loaded first, and needs libstdc++ by then to follow exceptions. Python leaks on purpose at exit.
sanitize: sanitized-kernels $(call extras,test) $(INSTALLED)
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 OMP_WAIT_POLICY=passive \
	$(BIN)/pytest -q --capture=sys $(KERNEL_TESTS) tests/inference/test_layers.py \
	  --kernels $(SANITIZED)/dnnl_ops/_native $(ARGS)

# The last two lines of flags halve the build. A null or misaligned vector faults without any sanitizer.
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all \
  -fno-sanitize=null,vptr,alignment -fno-sanitize-address-use-after-scope \
  --param=asan-instrumentation-with-call-threshold=0

sanitized-kernels: build/tools/ready
	$(TOOLS) cmake -S . -B $(SANITIZED) -G Ninja --log-level=WARNING -DCMAKE_CXX_FLAGS="$(SANITIZERS)" \
	  $(addprefix -DDNNL_OPS_ISAS=,$(ISA))
	$(TOOLS) cmake --build $(SANITIZED)
	$(TOOLS) cmake --install $(SANITIZED) --prefix $(SANITIZED) > /dev/null

wheel: build/manylinux/ready
	mkdir -p dist
	cp build/manylinux/*.whl dist

sdist: build/tools/ready
	$(TOOLS) python -m build --sdist --no-isolation

# The build has a venv of its own, without torch. It stays, so that only changed kernels are compiled again.
build/tools/ready: pyproject.toml
	$(PYTHON) -m venv build/tools
	$(TOOLS) python -c "import tomllib; print(*tomllib.load(open('$<', 'rb'))['build-system']['requires'], sep='\n')" > $@.txt
	$(TOOLS) python $(PIP) install --no-compile -r $@.txt cmake ninja auditwheel patchelf build
	touch $@

pip_wheel = rm -rf $(@D) && $(TOOLS) python $(PIP) wheel . --no-deps --no-build-isolation -w $(@D)

build/native/ready: build/tools/ready $(SOURCES)
	$(pip_wheel) -C build-dir=build/cmake -C cmake.define.DNNL_OPS_NATIVE=ON
	touch $@

build/full/ready: build/tools/ready $(SOURCES)
	$(pip_wheel) -C build-dir=build/cmake -C cmake.define.DNNL_OPS_NATIVE=OFF
	touch $@

# The tag of torch's own wheels. auditwheel refuses it to a library that needs a later glibc or libstdc++.
build/manylinux/ready: build/full/ready
	rm -rf $(@D)
	$(TOOLS) auditwheel repair --plat manylinux_2_28_$$(uname -m) --only-plat -w $(@D) build/full/*.whl
	touch $@

# A wheel with nothing compiled, which names the dependencies: they can install while the kernels build.
build/metadata/ready: build/tools/ready
	$(pip_wheel) -C wheel.cmake=false
	touch $@

$(VENV)/constraints.txt: constraints.txt
	$(PYTHON) -m venv $(VENV)
	sed '$(if $(TORCH),s/^torch==.*/torch==$(TORCH)/)' $< > $@

$(VENV)/extra.%: $(VENV)/constraints.txt build/metadata/ready
	flock $(VENV) $(BIN)/python $(PIP) install --no-compile -c $< "$$(echo build/metadata/*.whl)[$*]"
	touch $@

$(INSTALLED): $(VENV)/constraints.txt build/$(WHEEL)/ready
	rm -f $(VENV)/installed.*
	flock $(VENV) $(BIN)/python $(PIP) install --force-reinstall --no-deps build/$(WHEEL)/*.whl
	touch $@

# Debian's Python and PyPI's torch for Arm, with a cross-built package. Needs Debian's g++-aarch64-linux-gnu,
# qemu-user and mmdebstrap.
ARM := build/aarch64
pip_for_arm = $(TOOLS) python $(PIP) install --no-compile --target $(ARM)/packages --only-binary :all: \
  --python-version 3.11 --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64

test-aarch64: $(ARM)/root/ready $(ARM)/packages/ready
	rm -rf $(ARM)/ours
	CXX=aarch64-linux-gnu-g++ $(TOOLS) python $(PIP) install . --no-deps --no-build-isolation --target $(ARM)/ours \
	  -C build-dir=$(ARM)/cmake -C cmake.define.CMAKE_SYSTEM_NAME=Linux -C cmake.define.CMAKE_SYSTEM_PROCESSOR=aarch64
	PYTHONPATH=$(ARM)/ours:$(ARM)/packages OMP_WAIT_POLICY=passive \
	qemu-aarch64 -cpu neoverse-n1 -L $(ARM)/root $(ARM)/root/usr/bin/python3 -P -m pytest -q $(KERNEL_TESTS) $(ARGS)

$(ARM)/root/ready:
	rm -rf $(@D) && mkdir -p $(ARM)
	mmdebstrap --variant=extract --arch=arm64 --include=python3,libstdc++6 bookworm $(@D)
	touch $@

# pip would choose torch's dependencies for this machine, so they are named here.
$(ARM)/packages/ready: | build/tools/ready
	$(pip_for_arm) --no-deps torch==2.9.1
	$(pip_for_arm) filelock fsspec jinja2 networkx sympy typing-extensions numpy pytest hypothesis
	touch $@
