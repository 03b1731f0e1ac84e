cmake_minimum_required(VERSION 3.20)
project(torch_consumer LANGUAGES NONE)
include(../tunefork.cmake)

tunefork_export(gemm_gelu SPACE gemm_gelu FORMAT torch FROM ${WINNERS} SHAPES small PRECISIONS fp32 OUTPUT gemm_gelu.py)
configure_file(main.py main.py COPYONLY)
