# Time R earth on the raw doubles that peers.py leaves in a folder.
suppressPackageStartupMessages(library(earth))

args <- as.list(commandArgs(trailingOnly = TRUE))
names(args) <- c("folder", "inputs", "terms", "degree", "penalty", "family", "keep")

read_doubles <- function(name) {
  path <- file.path(args$folder, name)
  readBin(path, "double", file.size(path) / 8)
}

read_matrix <- function(name) {
  inputs <- as.integer(args$inputs)
  matrix(read_doubles(name), ncol = inputs, byrow = TRUE, dimnames = list(NULL, paste0("x", 1:inputs)))
}

# The best of three calls where one takes under a second.
timed <- function(call) {
  times <- system.time(value <- call())[["elapsed"]]
  if (times < 1) times <- c(times, replicate(2, system.time(call())[["elapsed"]]))
  list(value = value, seconds = min(times))
}

x <- read_matrix("x")
y <- read_doubles("y")
x_new <- read_matrix("x_new")
forced <- args$keep != "all"
glm_options <- if (args$family != "none") list(family = args$family)

fit <- timed(function() {
  earth(x, y,
    nk = as.integer(args$terms), degree = as.integer(args$degree), thresh = 0, glm = glm_options,
    penalty = if (forced) -1 else as.numeric(args$penalty),
    nprune = if (forced) as.integer(args$keep)
  )
})
prediction <- timed(function() predict(fit$value, x_new, type = "response"))
result <- c(fit$seconds, prediction$seconds, length(fit$value$selected.terms), prediction$value)
writeBin(result, file.path(args$folder, "result"))
