site_name: collatekit
theme:
  name: material
  font: false
nav:
  - index.md
  - install.md
  - inference.md
  - choosing.md
  - By job:
      - text.md
      - chat.md
      - pretraining.md
      - preference.md
      - speech.md
      - images.md
      - vision-language.md
      - graphs.md
      - tables.md
      - reinforcement.md
      - gpu.md
      - jax.md
      - mlx.md
      - streams.md
      - ranks.md
  - Reference:
      - rules.md
      - layouts.md
      - recipes.md
      - own-code.md
      - operations.md
      - packing.md
      - types.md
      - pipelines.md
      - devices.md
      - laws.md
      - speed.md
      - API: reference.md
  - coming-from.md
  - upgrading.md
  - contributing.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            heading_level: 3
            inherited_members: true
            filters: ["!^_", "^__call__$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
