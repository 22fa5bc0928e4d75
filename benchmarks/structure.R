# The R side of structure.py. Prints the CPU and wall seconds of the search, then one arc a line.
#   Rscript structure.R mixed DATA.csv    hill climbing with the BIC of an lme4 model
#   Rscript structure.R missing DATA.csv  structural EM
suppressPackageStartupMessages({
  library(bnlearn)
  library(lme4)
})

arguments <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(arguments[2], stringsAsFactors = TRUE, na.strings = "")

mixed_search <- function(rows) {
  # hc asks for some parent sets more than once; remembering them is to R's advantage.
  seen <- new.env()
  control <- lmerControl(calc.derivs = FALSE)
  mixed_bic <- function(node, parents, data, args) {
    terms <- paste(c("1", sort(parents)), collapse = " + ")
    formula <- sprintf("%s ~ %s + (%s | group)", node, terms, terms)
    if (is.null(seen[[formula]])) {
      model <- lmer(as.formula(formula), rows, REML = FALSE, control = control)
      seen[[formula]] <- -BIC(model) / 2
    }
    seen[[formula]]
  }
  custom <- if (packageVersion("bnlearn") >= "5.0") "custom-score" else "custom"
  hc(rows[names(rows) != "group"], score = custom, fun = mixed_bic)
}

search <- switch(arguments[1], mixed = mixed_search, missing = structural.em)
spent <- system.time(graph <- suppressMessages(suppressWarnings(search(rows))))
cat(spent[["user.self"]] + spent[["sys.self"]], spent[["elapsed"]], "\n")
write.table(arcs(graph), quote = FALSE, sep = "\t", row.names = FALSE, col.names = FALSE)
