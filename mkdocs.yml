# `make docs` builds this into site/. The navigation comes from README.md's links.
site_name: acmelike
site_description: Modular reinforcement learning on JAX, on one actor/learner loop.
strict: true
dev_addr: 127.0.0.1:8000
exclude_docs: /site/
watch: [README.md, BUILD.md, CHANGELOG.md, acmelike]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Web fonts would come from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: '(prefers-color-scheme: light)'
      scheme: default
    - media: '(prefers-color-scheme: dark)'
      scheme: slate
extra_css: [assets/manual.css]

hooks:
  - docs/site/pages.py
  - docs/site/reference.py
  - docs/site/github_markdown.py
  - docs/site/offline_search.py

markdown_extensions:
  - sane_lists
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight:
      extend_pygments_lang: [{name: gin, lang: python}]
  - pymdownx.superfences

plugins:
  - search:
      # Also at dots and brackets, so that `clip_epsilon` finds `PPOLearner.clip_epsilon`.
      separator: '[\s\-,:;=/()\[\]{}"''`@%]+|\.(?!\d)'
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [dataclasses, docs/site/fields.py]
            docstring_options: {returns_multiple_items: false}
            filters: ['!^_', '^__call__$']
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
            line_length: 80
