// The leaderboard's filter: terms such as `bags=5`, `learning_rate<0.01`, `finished` or `relu`, all of which must match.

// A numeric cell is [text, value]; any other cell is its text.
const getCellText = (cell) => (Array.isArray(cell) ? cell[0] : cell);

const normalizeText = (text) => text.toLowerCase().replace(/["\s]/g, "");
const parseNumber = (text) => (text ? Number(text.replace(/,(?=\d{3}\b)/g, "")) : NaN);

function equalsText(cell, text) {
  if (!Array.isArray(cell)) return normalizeText(cell) === text;
  const number = parseNumber(text); // the cell's text is rounded, and a score's ends in its spread
  return cell[1] === number || parseNumber(cell[0].split(" ")[0]) === number;
}

const compareNumbers = (compare) => (cell, text) => Array.isArray(cell) && compare(cell[1], parseNumber(text));
const FILTER_OPERATORS = {
  "=": equalsText,
  "==": equalsText,
  "!=": (cell, text) => !equalsText(cell, text),
  "<": compareNumbers((a, b) => a < b),
  ">": compareNumbers((a, b) => a > b),
  "<=": compareNumbers((a, b) => a <= b),
  ">=": compareNumbers((a, b) => a >= b),
};

// Return a predicate on a row. Throws a SyntaxError for an unknown name or a bound that is no number.
function parseFilter(query, { filter_columns: columnsByName, parameter_columns: parameterColumns }) {
  const columns = new Map(columnsByName.map(([name, indices]) => [normalizeText(name), indices]));
  const [stateColumns, [idColumn]] = ["state", "id"].map((name) => columnsByName.find(([key]) => key === name)[1]);
  const terms = query.replace(/\s*([<>!=]?=|[<>])\s*/g, "$1").match(/(?:"[^"]*"|\[[^\]]*\]|\S)+/g) ?? [];
  const predicates = terms.map(normalizeText).map((term) => {
    const [, name, operator, value] = term.match(/^(.+?)([<>!=]?=|[<>])(.*)$/) ?? [];
    if (!operator) {
      // A number matches only a whole value, since most rows contain each digit somewhere.
      const isNumber = !Number.isNaN(parseNumber(term));
      const matchesCell = (cell) => (isNumber || Array.isArray(cell) ? equalsText(cell, term) : normalizeText(cell).includes(term));
      return (row) =>
        parameterColumns.some((index) => matchesCell(row[index])) ||
        stateColumns.some((index) => row[index].startsWith(term)) ||
        (term.length >= (isNumber ? 6 : 3) && row[idColumn].startsWith(term));
    }
    if (!columns.has(name)) throw new SyntaxError(`There is no column “${name}”.`);
    if (!value) return () => true; // the term is still being typed
    if (/[<>]/.test(operator) && Number.isNaN(parseNumber(value))) throw new SyntaxError(`“${operator}” needs a number, not “${value}”.`);
    const matches = (row) => (index) => FILTER_OPERATORS[operator](row[index], value);
    return (row) => columns.get(name)[operator === "!=" ? "every" : "some"](matches(row));
  });
  return (row) => predicates.every((predicate) => predicate(row));
}
