name: napari-hcft
display_name: HC-FT
categories: ["Annotation", "Measurement", "Visualization"]
contributions:
  commands:
    - id: napari-hcft.read
      title: Open a slide or a study
      python_name: napari_hcft.gui.reader:get_reader
    - id: napari-hcft.sample
      title: Draw a synthetic slide
      python_name: napari_hcft.gui.reader:sample_slide
    - id: napari-hcft.write_tiff
      title: Save a heatmap with its scale
      python_name: napari_hcft.gui.writers:write_tiff
    - id: napari-hcft.write_geojson
      title: Save for QuPath
      python_name: napari_hcft.gui.writers:write_qupath
    - id: napari-hcft.all_docks
      title: Open all docks
      python_name: napari_hcft.gui.docks:AllDocks
    - id: napari-hcft.study
      title: Study
      python_name: napari_hcft.gui.study.dock:StudyDock
    - id: napari-hcft.heatmaps
      title: Heatmaps
      python_name: napari_hcft.gui.heatmaps.dock:HeatmapsDock
    - id: napari-hcft.rounds
      title: Rounds
      python_name: napari_hcft.gui.rounds.dock:RoundsDock
    - id: napari-hcft.review
      title: Review
      python_name: napari_hcft.gui.review.dock:ReviewDock
    - id: napari-hcft.compare
      title: Compare
      python_name: napari_hcft.gui.compare:CompareDock
    - id: napari-hcft.export
      title: Export
      python_name: napari_hcft.gui.export:ExportDock
  readers:
    - command: napari-hcft.read
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.tif", "*.tiff", "*.btf", "*.qptiff", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms",
         "*.vmu", "*.svslide", "*.czi", "*.dcm", "*.vsi", "*.isyntax", "*study.toml"]
  writers:
    - command: napari-hcft.write_tiff
      display_name: Heatmap with its scale
      layer_types: ["image"]
      filename_extensions: [".tif"]
    - command: napari-hcft.write_geojson
      display_name: Heatmap for QuPath
      layer_types: ["image"]
      filename_extensions: [".geojson"]
    - command: napari-hcft.write_geojson
      display_name: Outlines for QuPath
      layer_types: ["vectors"]
      filename_extensions: [".geojson"]
  sample_data:
    - command: napari-hcft.sample
      key: synthetic
      display_name: Synthetic H&E slide
  widgets:
    - command: napari-hcft.all_docks
      display_name: Open all docks
    - command: napari-hcft.study
      display_name: Study
      tabify: true
    - command: napari-hcft.rounds
      display_name: Rounds
      tabify: true
    - command: napari-hcft.heatmaps
      display_name: Heatmaps
      tabify: true
    - command: napari-hcft.review
      display_name: Review
      tabify: true
    - command: napari-hcft.compare
      display_name: Compare
      tabify: true
    - command: napari-hcft.export
      display_name: Export
      tabify: true
