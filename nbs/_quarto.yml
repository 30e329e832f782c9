project:
  type: website
  output-dir: _docs
  resources: [layerparti.svg, labeling.png]

filters: [site.lua]

format:
  html:
    theme: [cosmo, styles.scss]
    code-overflow: wrap
    grid: { body-width: 1000px }
    toc: true
    tbl-colwidths: false
    html-math-method: mathml # no script from another host

website:
  title: fastai_lp
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1

metadata-files: [sidebar.yml]
