- id: actwarden-validate
  name: Validate actwarden policies
  entry: actwarden validate --quiet
  language: python
  files: (^|/)actwarden\.toml$

- id: actwarden-test
  name: Test actwarden policies
  entry: actwarden test
  language: python
  files: \.toml$
  pass_filenames: false

- id: actwarden-check
  name: Check stored actions against the actwarden policy
  entry: actwarden check
  language: python
  files: (^|/)actions/.*\.(py|ipynb|jsonl)$
