PYTHON ?= python3
BIN := .venv/bin
LIBRARIES := libopencv-dev libturbojpeg0-dev pkg-config g++ libgl1 libglib2.0-0

.PHONY: install libraries demo test lint

install: .venv/installed

demo: install
	$(BIN)/sra-ffcv demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml setup.py | libraries
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("This needs Python 3.15. Run: make PYTHON=/path/to/python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[parquet,report,dev]'
	touch $@

# FFCV is built from source against these. In a container, where make runs as root, they are installed.
libraries:
	@if pkg-config --exists opencv4 libturbojpeg 2>/dev/null; then :; \
	elif [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(LIBRARIES); \
	else \
		echo "FFCV needs OpenCV 4 and TurboJPEG. Run: sudo apt-get install $(LIBRARIES)"; \
		echo "docs/install.md has a way without root."; exit 1; \
	fi
