cores: all
keep-going: true
rerun-incomplete: true
