name: autofix review
description: Suggest fixes for the in-place writes with which a pull request breaks PyTorch's backward()
branding:
  icon: check-circle
  color: orange

inputs:
  token:
    description: Posts the review. It needs `pull-requests` write access, or the findings become annotations.
    default: ${{ github.token }}
  verify:
    description: Set to true to check the gradients, which runs the pull request's code.
    default: "false"
  python:
    description: >-
      The project's Python, 3.8 or later, or its environment's folder. A relative path starts at the
      workspace. It is run only with `verify`. The default is the first with torch of the active
      environment, the project's `.venv` or `venv`, and the `python` on PATH.
    default: ""

runs:
  using: composite
  steps:
    # The project's Python may be too old for autofix, and the job keeps it.
    - id: own
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false

    # Away from the checkout and with -I, so that no file of the pull request is imported.
    - name: Install autofix
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        OWN_PYTHON: ${{ steps.own.outputs.python-path }}
        PYTHON: ${{ inputs.python }}
        VERIFY: ${{ inputs.verify }}
      run: |
        case "$VERIFY" in
          true | false) ;;
          *) echo "error: the input verify must be true or false" >&2; exit 2 ;;
        esac
        unset PYTHONPATH  # The processes that pip starts would honour it.
        "$OWN_PYTHON" -I -m venv autofix-venv
        own="$PWD/autofix-venv/bin/python"
        [ -d autofix-venv/bin ] || own="$PWD/autofix-venv/Scripts/python.exe"  # Windows
        printf %s "$own" > autofix-own
        install() { "$own" -I -m pip install --quiet --disable-pip-version-check "$1"; }
        install "$GITHUB_ACTION_PATH"
        (cd "$GITHUB_WORKSPACE" && "$own" -I -m autofix.review.interpreter "$PYTHON") > autofix-python
        if [ "$VERIFY" = true ] && [ ! -s autofix-python ]; then
          install "${GITHUB_ACTION_PATH}[verify]"  # The job has no torch.
        fi

    - name: Review the pull request
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        VERIFY: ${{ inputs.verify }}
      run: |
        arguments=(review --github --python "$(cat "$RUNNER_TEMP/autofix-python")")
        if [ "$VERIFY" = true ]; then arguments+=(--verify); fi
        exec "$(cat "$RUNNER_TEMP/autofix-own")" -I -m autofix "${arguments[@]}"
