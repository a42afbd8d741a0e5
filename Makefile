PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
NSYS_AI := .tools/nsys-ai/bin/nsys-ai
HTA := .tools/hta
BOKEHJS_VERSION := 3.9.2
BOKEHJS := src/tracefold/render/web/vendor/bokehjs

.PHONY: run test lint bench schema bokehjs

run: $(VENV)/installed
	$(BIN)/snakemake --cores all --keep-going --quiet rules
	@echo "Report: $(CURDIR)/results/gpt2/index.html"
	@echo "Its fixes, measured: $(CURDIR)/results/gpt2/trials.html"
	@echo "All results: $(CURDIR)/results/index.html"

test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q src
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/installed-dev node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/snakemake --lint
	npm run --silent lint

# TRACE is a large .nsys-rep or .sqlite. Without it, a synthetic trace stands in.
bench: $(VENV)/installed-dev $(NSYS_AI) $(HTA)/installed
	rm -rf results/_bench
	$(BIN)/python benchmarks/headline.py $(TRACE) --keep results/_bench \
		--nsys-ai $(NSYS_AI) --hta $(HTA)/bin/python
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/pytorch.py
	$(BIN)/python benchmarks/long_traces.py
	$(BIN)/python benchmarks/folders.py $(TRACE)
	$(BIN)/python benchmarks/sizes.py $(TRACE)
	$(BIN)/python benchmarks/ranks.py --keep results/_bench
	$(BIN)/python benchmarks/overview.py
	$(BIN)/python benchmarks/pages.py results/_bench/*

schema: $(VENV)/installed
	$(BIN)/python -m tracefold.config.schema > config/schema.json

bokehjs:
	mkdir -p .tools $(BOKEHJS)
	npm pack --silent --pack-destination .tools @bokeh/bokehjs@$(BOKEHJS_VERSION)
	tar -xzmf .tools/bokeh-bokehjs-$(BOKEHJS_VERSION).tgz -C $(BOKEHJS) --strip-components 1 package/LICENSE
	tar -xzmf .tools/bokeh-bokehjs-$(BOKEHJS_VERSION).tgz -C $(BOKEHJS) --strip-components 3 \
		package/build/js/bokeh.min.js package/build/js/bokeh-api.min.js

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

node_modules/installed: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
	touch $@

$(NSYS_AI):
	$(PYTHON) -m venv .tools/nsys-ai
	.tools/nsys-ai/bin/pip install --quiet nsys-ai

# HolisticTraceAnalysis would bring JupyterLab along with its other dependencies.
$(HTA)/installed:
	$(PYTHON) -m venv $(HTA)
	$(HTA)/bin/pip install --quiet 'pandas<3' numpy networkx plotly pydot psutil pyyaml
	$(HTA)/bin/pip install --quiet --no-deps HolisticTraceAnalysis==0.5.0
	touch $@
