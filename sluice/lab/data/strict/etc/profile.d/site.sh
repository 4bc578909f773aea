export https_proxy=http://proxy:3128 http_proxy=http://proxy:3128 no_proxy=localhost,127.0.0.1
export SCRATCH="/scratch/$USER"
export MODULEPATH=/opt/software/modulefiles
