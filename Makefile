# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# More than there are cores, since many tests wait for a clock.
JOBS ?= 6

# The real CLIs that tests/agents drives. pi needs a newer Node than many machines have.
NODE_TOOLS := node@22.24.0 @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 \
	@earendil-works/pi-coding-agent@1.11.0
LLM := llm==0.36
# Checks the dashboard's accessibility in tests/dashboard/browser.
AXE := axe-core@4.14.1

.PHONY: run test test-lowest lint tools constraints

run: .venv/installed-run
	$(BIN)/schedsup run -c examples/schedules.toml

# Compiled first: under PYTHONDONTWRITEBYTECODE, each process that a test starts would do it again.
test: .venv/installed-test
	$(BIN)/python -m compileall -q actors supervisor
	$(BIN)/pytest -n $(JOBS) $(TESTS)

# The tests, with the lowest version of each dependency that pyproject.toml allows. Needs uv.
test-lowest:
	uv venv --quiet --clear --seed --python $(PYTHON) .venv-lowest
	uv pip compile pyproject.toml --extra apprise --extra django --extra holidays --extra mcp \
		--extra postgres --quiet --python .venv-lowest --resolution lowest-direct -o .venv-lowest/lowest.txt
	uv pip install --quiet --compile-bytecode --python .venv-lowest \
		-c .venv-lowest/lowest.txt -e '.[test]'
	.venv-lowest/bin/python -m compileall -q actors supervisor
	.venv-lowest/bin/pytest -n $(JOBS) $(TESTS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs them into .tools, unless these versions are there already. Needs npm.
tools:
	@grep -qsxF '$(NODE_TOOLS)' .tools/node/pins || { set -ex; mkdir -p .tools/node; echo '*' > .tools/.gitignore; \
		npm install --prefix .tools/node --save-exact --no-package-lock --no-audit --no-fund \
			--loglevel=error $(NODE_TOOLS); \
		echo '$(NODE_TOOLS)' > .tools/node/pins; }
	@grep -qsxF '$(LLM)' .tools/llm/pins || { set -ex; $(PYTHON) -m venv .tools/llm; \
		.tools/llm/bin/python -m pip install --quiet '$(LLM)'; \
		echo '$(LLM)' > .tools/llm/pins; }
	@grep -qsxF '$(AXE)' .tools/axe/pins || { set -ex; mkdir -p .tools/axe; \
		npm install --prefix .tools/axe --save-exact --no-package-lock --no-audit --no-fund \
			--loglevel=error $(AXE); \
		echo '$(AXE)' > .tools/axe/pins; }

# Pins the newest versions of all that the project uses. Needs uv.
constraints:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet -o constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.$(if $(filter run,$*),,[$*])'
	touch $@
