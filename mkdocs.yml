site_name: durable
site_description: Decorators that make AI agents survive crashes.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., adapters]
          options:
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - install.md
      - Build an agent:
          - serving.md
          - conversations.md
          - workspaces.md
          - transactions.md
          - concurrency.md
          - decorators.md
          - testing.md
          - notebooks.md
      - Use a framework:
          - tools.md
          - langchain.md
          - langgraph.md
          - openai-agents.md
          - pydantic-ai.md
          - praisonai.md
          - adapters.md
      - Ask a person:
          - approvals.md
          - who-decides.md
          - console.md
          - audit.md
      - Control a run:
          - retries.md
          - limits.md
          - budgets.md
          - schedules.md
          - patterns/timers.md
          - patterns/signals.md
          - patterns/child-runs.md
          - patterns/compensation.md
          - patterns/cancel.md
          - patterns/fork.md
      - Run in production:
          - production.md
          - recovery.md
          - code-changes.md
          - fleet.md
          - tracing.md
      - Keep the journal:
          - stores.md
          - sqlite.md
          - postgres.md
          - mongodb.md
          - upgrading.md
          - backups.md
          - migrating.md
          - damage.md
          - patterns/export-and-prune.md
          - writing-a-store.md
  - Concepts:
      - concepts.md
      - guarantees.md
      - architecture.md
  - Reference:
      - api.md
      - cli.md
      - errors.md
      - glossary.md
      - values.md
      - platforms.md
      - performance.md
      - format.md
