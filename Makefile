PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

# The folders count too, because CMake finds sources by pattern.
SOURCES := CMakeLists.txt pyproject.toml $(shell find src python/src -type d) \
  $(shell find cmake src python -type f -not -name '*.pyc' -not -name '*_test.cc')
CXX_FILES = $(shell find bench examples fuzz src python -name '*.cc' -o -name '*.h')

# How many tests run side by side. The tests of one Python file stay in one process, in their order.
JOBS ?= $(shell nproc)
PYTEST = pytest --numprocesses $(JOBS) --maxprocesses 8 --dist loadfile

.PHONY: run setup wheel packages test test-python suites test-cpp test-frameworks test-deploy \
  sanitize fuzz soak lint style tidy format bench clean

# Trains on generated JPEG files, or on those in DATA=folder.
run: setup .venv/.example
	@$(BIN)/python examples/train.py $(if $(value DATA),--data "$$HEADRACE_DATA")
run: export HEADRACE_DATA := $(value DATA)

setup: build/.installed

wheel: setup .venv/.wheel
	@python scripts/build_wheel.py

test: build/.examples
	@scripts/beside.sh 'make suites' make test-python
	@make test-cpp

test-python: build/.examples .venv/.test
	$(PYTEST) --ignore tests/frameworks --ignore tests/deploy

suites: setup
	cmake --build build --target headrace_tests

test-cpp: suites
	ctest --test-dir build --output-on-failure --parallel $(JOBS)

test-frameworks: setup .venv/.test .venv/.frameworks .venv/.transformers
	$(PYTEST) tests/frameworks

test-deploy: wheel .venv/.test .venv/.frameworks .venv/.deploy
	@scripts/install_packages.sh deploy
	@scripts/install_promtool.sh
	@scripts/install_deploy_tools.sh
	$(PYTEST) tests/deploy

# The suites whose code runs on several threads. The simulations in them have only one.
THREADED := base journal graph tcp rpc service loader coordinator session_server
sanitize: build-asan/build.ninja build-tsan/build.ninja
	cmake --build build-asan --target headrace_tests
	ctest --test-dir build-asan --output-on-failure --parallel $(JOBS)
	cmake --build build-tsan --target $(THREADED:%=%_test)
	TSAN_OPTIONS=suppressions=$(CURDIR)/scripts/tsan_suppressions.txt \
	  GTEST_FILTER='-*Simulation*' ctest --test-dir build-tsan --output-on-failure \
	  -R '^($(subst $() ,|,$(THREADED)))$$'

# These hold for each target. FUZZ_TARGETS="graph names" picks some.
FUZZ_SECONDS ?= 120
FUZZ_MEGABYTES ?= 2048
fuzz: build-asan/build.ninja
	cmake --build build-asan --target fuzzer
	@scripts/fuzz.sh build-asan/fuzz/fuzzer $(FUZZ_SECONDS) $(FUZZ_MEGABYTES) $(FUZZ_TARGETS)

# Kills processes at random for 20 minutes. Pass options as ARGS="--minutes 5 --seed 7".
soak: setup
	python -m soak $(ARGS)

lint: style tidy

style: setup .venv/.test .venv/.lint
	ruff format --check .
	ruff check .
	mypy
	@clang-format --dry-run --Werror $(CXX_FILES)

tidy: setup .venv/.lint
	@python scripts/tidy.py $(filter %.cc,$(CXX_FILES))

format: .venv/.lint
	ruff format .
	ruff check --fix .
	@clang-format -i $(CXX_FILES)

# The peers live in an environment of their own. Pass options as ARGS="--only images".
bench: setup .venv/.test .venv/.frameworks .venv/.transformers .venv-bench/.installed
	@scripts/install_packages.sh bench
	cmake --build build --target agent_load decode_only dispatcher_load
	python bench/run.py --peer-python .venv-bench/bin/python $(ARGS)

clean:
	rm -rf build build-asan build-tsan dist .venv .venv-bench

packages:
	@PYTHON=$(PYTHON) scripts/install_packages.sh build

.venv/bin/pip: | packages
	$(PYTHON) -m venv .venv

.venv/.%: requirements/%.txt | .venv/bin/pip
	$(BIN)/pip install --quiet -r $<
	@touch $@

.venv/.transformers: requirements/transformers.txt | .venv/bin/pip
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/transformers -r $<
	@touch $@

.venv-bench/.installed: requirements/bench.txt | packages
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -r $<
	@touch $@

# The fuzzers share the first of these builds.
build-asan/build.ninja: SANITIZERS := address,undefined,fuzzer-no-link
build-tsan/build.ninja: SANITIZERS := thread
build-asan/build.ninja build-tsan/build.ninja: | .venv/.build
	@scripts/install_packages.sh sanitize
	CXX=clang++-19 cmake -G Ninja -B $(@D) -DHEADRACE_TESTS=ON -DHEADRACE_SANITIZE=$(SANITIZERS) \
	  -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld

# pip compiles no bytecode for an editable install, and with PYTHONDONTWRITEBYTECODE nor does Python.
build/.installed: .venv/.build $(SOURCES) | packages
	@echo "Building Headrace. The first build takes a few minutes."
	@mkdir -p build
	@$(BIN)/pip install --verbose --no-build-isolation --editable . -C build-dir=build \
	  -C cmake.define.HEADRACE_TESTS=ON >build/setup.log 2>&1 || { tail -n 60 build/setup.log; exit 1; }
	@$(BIN)/python -m compileall -q python/headrace
	@touch $@

# Python tests run these two.
build/.examples: build/.installed $(wildcard examples/*.cc)
	cmake --build build --target agent_example session_example
	@touch $@
