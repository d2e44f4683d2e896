site_name: Sestet
strict: true
exclude_docs: "*.py"
hooks: [docs/site_pages.py]
theme: readthedocs
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warnings: false}
            heading_level: 2
            merge_init_into_class: true
            separate_signature: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_", "^__call__$"]
nav:
  - index.md
  - Start: [installing.md, tutorial.md]
  - Guides:
      - environments.md
      - graph_environments.md
      - runs.md
      - checkpoints.md
      - fine_tuning.md
      - troubleshooting.md
      - logs.md
      - off_policy_evaluation.md
      - tables.md
      - bandits.md
      - exploration.md
      - demonstrations.md
      - hidio.md
      - constraints.md
      - privileged.md
      - physics.md
      - players.md
      - games.md
      - search.md
      - curricula.md
      - frozen_policies.md
      - networks.md
      - extending.md
      - testing.md
      - experiments.md
      - speed.md
      - workers.md
      - pipelines.md
      - export.md
      - serving.md
      - migrating.md
  - Reference:
      - concepts.md
      - agents.md
      - blocks.md
      - ops.md
      - configuration.md
      - run_directory.md
      - devices.md
      - benchmarks.md
      - contributing.md
  - API:
      - api/agents.md
      - api/blocks.md
      - api/envs.md
      - api/experiments.md
      - api/networks.md
      - api/ops.md
      - api/testing.md
      - api/training.md
      - api/utils.md
