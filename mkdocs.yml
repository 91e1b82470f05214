site_name: napari-hcft
site_description: Whole-slide classifiers, heatmaps and clean patch sets from one label per slide
strict: true
exclude_docs: hooks.py
hooks: [docs/hooks.py]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
theme:
  name: material
  font: false
  palette: { primary: white, accent: deep orange }
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions: [tables, pymdownx.superfences, { toc: { permalink: true, toc_depth: 3 } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            members_order: source
            filters: ["!^_"]
nav:
  - Start: index.md
  - tutorial.md
  - How to:
      - how-to/cohort.md
      - how-to/napari.md
      - how-to/review.md
      - how-to/audit.md
      - how-to/export.md
      - how-to/evaluation.md
      - how-to/validation.md
      - how-to/encoders.md
      - how-to/gpu.md
      - how-to/cluster.md
  - Concepts:
      - concepts/methods.md
      - concepts/default-recipe.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/study-folder.md
  - Measurements:
      - measurements/speed.md
      - measurements/methods.md
      - measurements/audit.md
  - limits.md
  - contributing.md
