/** JSON source text access, which TypeScript's library does not declare. */
interface JSON {
  rawJSON(text: string): unknown;
}
