# `python3 dev.py manual` gathers the pages, and builds the site in build/site.
site_name: invwidgets
docs_dir: pages
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [docs/site.css]
plugins: [search]
markdown_extensions:
  - toc: { permalink: true }
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - Tutorial: docs/tutorial.md
  - How to:
      - docs/how-to/classifier.md
      - docs/how-to/embedding.md
      - docs/how-to/segmenter.md
      - docs/how-to/detector.md
      - docs/how-to/ci.md
      - docs/how-to/surveys.md
      - docs/setup.md
      - docs/your-model.md
      - docs/workbench.md
      - docs/explorer.md
      - docs/speed.md
  - Explanations:
      - docs/check.md
      - docs/tasks.md
      - docs/slices.md
      - docs/audit.md
      - docs/reading.md
      - docs/diagnosis.md
      - docs/repair.md
      - docs/verdict.md
      - docs/similarity.md
      - docs/method.md
      - docs/others.md
  - Reference:
      - docs/api.md
      - docs/glossary.md
      - docs/formats.md
      - docs/figures.md
  - CHANGELOG.md
  - Beside the manual:
      - docs/workshop.md
      - benchmarks/README.md
      - docs/development.md
