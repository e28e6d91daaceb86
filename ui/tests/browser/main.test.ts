// One process runs all files, so that they share a browser.
import "./api.ts";
import "./catalog.ts";
import "./editor.ts";
import "./failures.ts";
import "./publish.ts";
import "./results.ts";
import "./trends.ts";
