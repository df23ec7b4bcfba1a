// Builds the bundle that the Python package ships. With --check, fails if that one is stale.
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const { outputFiles } = await build({
  entryPoints: {
    card_grid: "src/grid/index.ts",
    model_grid: "src/gallery/index.ts",
    mirror: "src/mirror/index.ts",
    download: "src/download.ts",
    upload: "src/upload.ts",
    page: "src/offline/index.ts",
    audit_page: "src/offline/audit.ts",
  },
  outdir: "../invwidgets/views/static",
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome110", "firefox121", "safari16.4"],
  write: false,
});

for (const { path, text } of outputFiles) {
  if (!process.argv.includes("--check")) {
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8") !== text) {
    console.error(`${path} is stale. Run "npm run build" in frontend/, and commit the result.`);
    process.exitCode = 1;
  }
}
