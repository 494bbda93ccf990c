// A compiler at work: templates give it deep and varied stacks.
// With -DSMALL it leaves out <regex>, which is most of the work.
#include <string>
#include <vector>

using Settings = std::vector<std::pair<std::string, std::string>>;

#ifdef SMALL
Settings parse(const std::string &line) {
    const auto equals = line.find('=');
    return {{line.substr(0, equals), line.substr(equals + 1)}};
}
#else
#include <regex>

Settings parse(const std::string &line) {
    static const std::regex setting("([a-z]+)=([^;]*);?");
    Settings settings;
    std::smatch match;
    for (auto rest = line; std::regex_search(rest, match, setting); rest = match.suffix())
        settings.emplace_back(match[1], match[2]);
    return settings;
}
#endif
