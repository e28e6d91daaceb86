import { defineConfig } from "vite";

// The binary embeds exactly index.html, index.js and index.css.
export default defineConfig({
  build: {
    chunkSizeWarningLimit: 1500,
    modulePreload: false,
    reportCompressedSize: false,
    rolldownOptions: {
      output: { entryFileNames: "index.js", assetFileNames: "index[extname]", codeSplitting: false },
    },
  },
});
