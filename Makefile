# Any Python can install uv, which then finds or downloads the interpreter of .python-version.
PYTHON ?= python3
PYTHON_VERSION ?= $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
UV := .uv/bin/uv

.PHONY: demo test editor lint host browser

demo: $(VENV)/.pack
	$(BIN)/eventframes reconstruct assets/sample_city.h5 -o out/demo.mp4

test: host browser
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

editor: host
	$(BIN)/python scripts/host.py editor

# mypy refuses a root whose name has a hyphen, so it is shown the package through a link.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	folder=$$(mktemp -d) && ln -s "$(CURDIR)" "$$folder/eventframes" && cd "$$folder" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file eventframes/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
	-p eventframes.nodes -p eventframes.pipelines; status=$$?; rm -r "$$folder"; exit $$status

host: $(VENV)/.dev
	$(BIN)/python scripts/host.py install

# Where Playwright cannot download its browser, Debian's package is used.
browser: $(VENV)/.dev
	test -n "$$CHROMIUM" || command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium || \
	{ apt-get update -qq && apt-get install -y -qq --no-install-recommends chromium; } || \
	{ echo "Install your system's Chromium package, or set CHROMIUM to a browser's path" >&2; exit 1; }

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

$(VENV)/.pack: pyproject.toml requirements.txt .python-version | $(UV)
	$(UV) venv --quiet --clear --seed --python $(PYTHON_VERSION) $(VENV)
	$(UV) pip install --quiet --python $(VENV) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.pack
	$(UV) pip install --quiet --python $(VENV) --editable ".[dev]"
	touch $@
