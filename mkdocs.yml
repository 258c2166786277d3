site_name: pinsker
site_description: Regularisation chosen from the data
strict: true
exclude_docs: "*.py"
validation:
  anchors: warn
theme:
  name: readthedocs
markdown_extensions:
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Types stand in the signatures, and the docstrings do not repeat them.
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Tutorial: index.md
  - How to:
      - Smooth a curve: curves.md
      - Deblur an image: images.md
      - Photons, stars and bad pixels: photons.md
      - Smooth a grid: grids.md
      - Solve a linear system: systems.md
      - Keep a solution non-negative: nonnegative.md
      - Solve with no matrix: operators.md
      - Fit a regression: regression.md
      - Choose a rule: choosing.md
      - Use the posterior: posterior.md
      - Run a simulation: simulation.md
      - A paper's whole study: paper.md
      - Differentiate a risk: differentiable-risk.md
      - Use the command line: command-line.md
      - Use JAX and PyTorch: backends.md
  - Reference:
      - Input and results: fitting.md
      - API: api.md
      - How the defaults work: defaults.md
      - The default for systems: defaults-systems.md
      - The default for curves: defaults-curves.md
      - The default for images: defaults-images.md
      - The papers, checked: papers.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Bibliography: bibliography.md
