site_name: rollscope
site_description: Train RL agents on your own environment, and see what happens in every episode.
# So that the site also opens from a folder, with no server.
use_directory_urls: false
hooks: [scripts/site_hooks.py]
not_in_nav: /files/

theme:
  name: readthedocs
  navigation_depth: 2
  # It would be fetched from another site.
  highlightjs: false

markdown_extensions:
  - toc: { permalink: true }

extra_css: [site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Train:
      - envs.md
      - algorithms.md
      - models.md
      - curriculum.md
      - imitate.md
      - agents.md
      - games.md
      - runs.md
  - See what happens:
      - watch.md
      - video.md
      - metrics.md
      - callbacks.md
      - report.md
      - logs.md
  - Get answers:
      - evaluation.md
      - sweeps.md
      - diagnose.md
  - Scale and ship:
      - workers.md
      - ray.md
      - export.md
      - unity.md
  - Move over:
      - sb3.md
      - rllib.md
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - reference/python.md
      - reference/results.md
      - benchmarks.md
      - CHANGELOG.md
  - For maintainers:
      - architecture.md
      - CONTRIBUTING.md
