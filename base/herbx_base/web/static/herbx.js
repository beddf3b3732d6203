// On every page: the language switch, and buttons that open or close a <dialog>.
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-language], [data-open], [data-close]");
  if (!button) return;
  const { language, open } = button.dataset;
  if (language) {
    document.cookie = `herbx_language=${language}; path=/; max-age=34560000; samesite=lax`;
    location.reload();
  } else if (open) document.getElementById(open).showModal();
  else button.closest("dialog").close();
});
