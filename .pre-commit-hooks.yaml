# pre-commit would use its own Python, which may be too old. `~=3.11` is any release from 3.11 on,
# and unlike `>=3.11` it can be part of a folder's name on Windows.
- id: autofix-check
  name: autofix check
  description: Report the in-place writes that break PyTorch's backward().
  entry: autofix check --force-exclude
  language: python
  language_version: "~=3.11"
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: autofix-apply
  name: autofix apply
  description: Fix those writes, without running any code.
  entry: autofix apply --no-verify --force-exclude
  language: python
  language_version: "~=3.11"
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
