# Sourced by the other scripts. `prepare EXTRA` makes .venv, installs the project with that extra at
# the pinned versions unless that is done, and puts it first on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

prepare() {
    local venv="$root/.venv" version wanted
    version=$(cat "$root/.python-version")
    wanted=$(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)
    [ -x "$venv/bin/python$version" ] && [ -x "$venv/bin/pip" ] || make_venv "$venv" "$version"
    if [ "$(cat "$venv/installed-$1" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing egoverse[$1] into $venv. The first time takes a few minutes." >&2
        "$venv/bin/python" -m pip install --quiet --constraint "$root/constraints.txt" \
            --editable "$root[$1]" >&2
        echo "$wanted" >"$venv/installed-$1"
    fi
    export PATH="$venv/bin:$PATH"
}

make_venv() (
    [ ! -e "$1" ] || echo "Replacing $1, which is no environment of Python $2." >&2
    if "python$2" -c '' 2>/dev/null; then
        "python$2" -m venv --clear "$1"
        return
    fi
    echo "There is no python$2 on the PATH, so uv will find or download one." >&2
    helper=$(mktemp -d)
    trap 'rm -r "$helper"' EXIT
    python3 -m venv "$helper"
    "$helper/bin/pip" install --quiet --disable-pip-version-check uv >&2
    "$helper/bin/uv" venv --quiet --clear --no-project --python "$2" "$1"
    "$1/bin/python" -m ensurepip --default-pip >/dev/null
)
