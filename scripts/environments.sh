# What scripts/pythons and scripts/lowest share: running the tests in environments other than .venv, kept in .tools.

CORE_EXTRAS=(--extra celery --extra otel --extra postgres --extra sqlalchemy --extra testing --extra ui)
CORE=("${CORE_EXTRAS[@]}" --group test-core)
EVERYTHING=(--all-extras --group test)

scripts/install test # For uv, the servers and the browser.
unset PYTHONDONTWRITEBYTECODE
uv() { .venv/bin/uv "$@"; }
failed=()

# make_environment NAME PYTHON ARGUMENTS FOR UV...
make_environment() {
    local folder=.tools/environments/$1
    uv venv --quiet --clear --python "$2" "$folder"
    uv pip install --quiet --python "$folder" --editable . --requirements pyproject.toml "${@:3}"
}

# test_in NAME ARGUMENTS FOR PYTEST...
test_in() {
    local bin=$PWD/.tools/environments/$1/bin
    echo "== $1"
    "$bin/python" -m compileall -q durable adapters
    "$bin/python" -m pytest -q -n "${DURABLE_TEST_WORKERS:-auto}" --dist loadgroup "${@:2}" || failed+=("$1")
}

report() {
    [[ ${#failed[@]} == 0 ]] || { echo "Failed: ${failed[*]}" >&2 && exit 1; }
}
