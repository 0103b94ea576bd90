site_name: PyMARS
site_description: Multivariate adaptive regression splines for Python
use_directory_urls: false
theme:
  name: mkdocs
  highlightjs: false

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Tutorial: index.md
  - Fitting:
      - Tables: tables.md
      - Losses: losses.md
      - Tuning and variants: tuning.md
      - Constraints: constraints.md
      - Performance and Dask: performance.md
  - Using:
      - Reading: reading.md
      - Editing and judging: editing.md
      - Handing over: handover.md
      - Plots: plots.md
      - Saving: saving.md
      - Export: export.md
      - Command line: command-line.md
  - Examples:
      - Concrete strength: example-concrete.md
      - Pricing claims: example-claims.md
      - A credit scorecard: example-credit.md
      - A cohort study: example-cohort.md
      - A simulator: example-simulator.md
      - Ridership: example-ridership.md
  - Reference:
      - API: api.md
      - Algorithm: algorithm.md
      - Benchmarks: benchmarks.md
      - Migrating: migrating.md
      - Extending: extending.md
      - Architecture: architecture.md
