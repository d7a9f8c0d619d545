site_name: rl_mpi
site_description: Safe reinforcement learning, parallel over MPI
use_directory_urls: false  # So that the built site can also be opened from the disk.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_toc_entry: false
            show_source: false

markdown_extensions:
  - pymdownx.arithmatex: {generic: true, inline_syntax: []}
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # The anchors that GitHub makes.

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - choosing.md
  - Tasks: [tasks.md, built-in-tasks.md]
  - Training: [training.md, controllers.md, offline.md, clusters.md, troubleshooting.md]
  - Algorithms: [constraints.md, limit-range.md, on-policy.md, off-policy.md, multi-agent.md]
  - Results: [evaluation.md, studies.md, benchmarks.md]
  - Reference: [options.md, extending.md, api.md, architecture.md, upgrading.md, contributing.md]
