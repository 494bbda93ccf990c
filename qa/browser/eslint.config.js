import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    files: ["src/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      // A name must never become markup.
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map(property => ({ property }))],
    },
  },
  { files: ["qa/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
