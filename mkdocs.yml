site_name: bayesbn
strict: true
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [style.css]
hooks:
  - docs/hooks.py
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
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - tables
validation:
  anchors: warn
nav:
  - Getting started: index.md
  - The course: course.md
  - Compared with other tools: other-tools.md
  - Describe a model:
      - model.md
      - data.md
      - families.md
      - groups.md
      - sequences.md
      - latents.md
  - Fit and check it:
      - fitting.md
      - criticism.md
      - comparison.md
  - Ask and show:
      - queries.md
      - effects.md
      - explore.md
      - report.md
      - plots.md
  - Learn it from data:
      - learning.md
      - interactions.md
  - Files and other programs:
      - files.md
      - networks.md
      - cli.md
      - pymc.md
      - arviz.md
  - Evidence:
      - validation.md
      - performance.md
      - studies.md
  - Reference:
      - limits.md
      - api.md
      - architecture.md
