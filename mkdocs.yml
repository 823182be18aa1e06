site_name: cvx_expconcave
theme: readthedocs
nav:
  - index.md
  - modelling.md
  - losses.md
  - certificates.md
  - leave-one-out.md
  - auditing.md
  - rates.md
  - online.md
  - portfolios.md
  - estimators.md
  - command.md
  - wide.md
  - scaling.md
  - performance.md
  - architecture.md
  - api.md
  - changelog.md
markdown_extensions:
  - pymdownx.superfences
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            docstring_options:
              warn_unknown_params: false
