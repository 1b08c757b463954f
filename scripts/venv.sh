# Sourced by the other scripts, which set `root` first.

# use_venv FOLDER [EXTRAS]: bring that virtual environment up to date and put it on PATH.
use_venv() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$python" "$root/scripts/bootstrap.py" "$@"
            export PATH="$root/$1/bin:$PATH"
            return
        fi
    done
    echo "Plait needs Python 3.11 or newer. Put one on PATH, or name it in PYTHON." >&2
    exit 1
}
