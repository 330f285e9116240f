# Made-up values in the layouts of the sources of sp500 and sst_anomaly. Run it here, with the package xts.
library(xts)
days <- as.Date(c("2015-01-05", "2015-01-06", "2015-01-08"))
SP500_2015to2020 <- list(
  stocks = xts(cbind(A = c(1.5, 2, 1 / 3), BRK.B = c(40, 50, 60)), days),
  index = xts(cbind(SP500 = c(7, 8, 9)), days)
)
save(SP500_2015to2020, file = "SP500_2015to2020.RData", compress = "xz")
SSTdata <- data.frame(V1 = c(0.5, 0, -1), V2 = c(0.25, 0, 2))
SSTlonlat <- data.frame(V1 = c(124, 126, 128), V2 = c(-29, -29, -27))
SSTlandmask <- data.frame(V1 = c(0, 1, 0))
for (name in c("SSTdata", "SSTlonlat", "SSTlandmask")) save(list = name, file = paste0(name, ".rda"))
