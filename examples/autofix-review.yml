# Save as .github/workflows/autofix-review.yml. It takes autofix from your own copy: a repository
# named `autofix` with the same owner as this one. A private copy needs a `token` for its checkout.
name: autofix

on: pull_request

permissions:
  contents: read
  pull-requests: write

# Two runs at once could each post the same finding.
concurrency:
  group: autofix-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - uses: actions/checkout@v5
        with:
          repository: ${{ github.repository_owner }}/autofix
          path: .autofix-action
          persist-credentials: false
      - uses: ./.autofix-action
