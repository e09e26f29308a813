cmake_minimum_required(VERSION 3.18)
project(dnnl_ops LANGUAGES CXX)
