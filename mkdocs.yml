site_name: interp-toolkit
site_description: Find what a language model represents, and whether to trust the probe that says so
site_dir: build/manual
use_directory_urls: false  # so that it opens from the disk, with no server
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/with_notebooks.py

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, toc.follow]

extra_css:
  - tables.css

markdown_extensions:
  - admonition
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            members_order: __all__
            separate_signature: true
            show_signature_annotations: true
            show_overloads: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - What do you want to do?: index.md
      - Install: install.md
      - concepts.md
      - From TransformerLens or nnsight: coming-from.md
  - Read a model:
      - loading.md
      - capture.md
      - chats.md
      - views.md
      - circuits.md
  - Probe:
      - directions.md
      - probes.md
      - long-texts.md
      - dictionaries.md
      - massive.md
      - statistics.md
  - Steer:
      - steering.md
      - choosing.md
      - monitors.md
      - baking.md
  - Experiments:
      - commands.md
      - verdicts.md
      - self-judgment.md
      - belief-drift.md
      - forecasting.md
      - persona.md
      - your-experiment.md
      - endpoints.md
      - scaling.md
  - API reference:
      - Overview: api.md
      - reference/interp.md
      - reference/directions.md
      - reference/probes.md
      - reference/experiments.md
      - reference/runs.md
      - reference/kit.md
  - The project:
      - models.md
      - formats.md
      - benchmarks.md
      - gpu.md
      - architecture.md
