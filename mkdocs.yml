site_name: bayesbn
strict: true
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false
hooks:
  - docs/mathml.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            heading_level: 3
            filters: ["!^_"]
markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
validation:
  anchors: warn
nav:
  - Getting started: index.md
  - Manual:
      - The model: model.md
      - Groups: groups.md
      - Sequences: sequences.md
      - Continuous latent nodes: latents.md
      - Families: families.md
      - Data: data.md
      - Fitting: fitting.md
      - Asking questions: queries.md
      - Effects of a treatment: effects.md
      - Comparing models: comparison.md
      - Model criticism: criticism.md
      - Using ArviZ: arviz.md
      - Using PyMC: pymc.md
      - Choosing interactions: interactions.md
      - Learning a graph: learning.md
      - Plots and the report: plots.md
      - Model and fit files: files.md
      - Graphs and network files: networks.md
      - The command line: cli.md
      - Limits: limits.md
      - Coming from other tools: other-tools.md
      - Notebooks: notebooks.md
  - Evidence:
      - Validation: validation.md
      - Performance: performance.md
      - The two papers: studies.md
  - API reference: api.md
  - Architecture: architecture.md
