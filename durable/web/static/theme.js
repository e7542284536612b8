// Loaded before the page is drawn, so that a chosen theme never flashes the other.
document.documentElement.dataset.theme = localStorage.getItem("durable-theme") ?? "";
