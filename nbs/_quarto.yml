project:
  type: website
  resources: [layerparti.svg]

format:
  html:
    theme: cosmo
    css: styles.css
    toc: true
    html-math-method: mathml # no script from another host

website:
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]
