// Uses the page as a reader would, and leaves what it showed in the document.
const seen = {};
const element = (id) => document.getElementById(id);
const type = (text) => {
  element("search").value = text;
  element("search").dispatchEvent(new Event("input"));
};
const status = () => element("status").value;

seen.folded = status();
element("children").click();
seen.childrenOpen = status();
element("children").click();
type("node 142/77");
seen.unfolded = status();
seen.found = element("detail").textContent.split("\n").slice(0, 2);
const { width, height } = element("canvas");
seen.centre = [...element("canvas").getContext("2d").getImageData(width / 2 + 80, height / 2, 1, 1).data];
type("GATHER");
element("search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
seen.hits = element("hits").value;
element("in").click();
seen.zoomed = status();
element("fit").click();
seen.fitted = status();
element("view").value = "plan";
element("view").dispatchEvent(new Event("change"));
type("launch 0,");
seen.plan = element("hits").value;
seen.requests = performance.getEntriesByType("resource").length;
document.documentElement.textContent = JSON.stringify(seen);
